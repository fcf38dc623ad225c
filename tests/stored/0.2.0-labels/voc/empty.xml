<annotation>
  <filename>empty.png</filename>
  <size>
    <width>200</width>
    <height>100</height>
    <depth>3</depth>
  </size>
</annotation>
